# One base URL for OpenAI, Anthropic and Gemini, with every chat call prepared by ibex-context.
# Clients send their own API keys. It has no authentication or TLS of its own.
layered_runtime:
  layers:
    - name: static
      static_layer: { re2.max_program_size.error_level: 1000 } # for the routes' lists of paths
static_resources:
  listeners:
    - name: llm
      address:
        socket_address: { address: 0.0.0.0, port_value: 10000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: llm
                request_timeout: 900s # to send a request, which may be a large file
                stream_idle_timeout: 3660s # Anthropic may take an hour to start an answer
                upgrade_configs: [{ upgrade_type: websocket }] # only so that a route can answer it
                route_config:
                  request_headers_to_remove: [x-user-id] # the provider need not know the user
                  virtual_hosts:
                    - name: providers
                      domains: ["*"]
                      request_body_buffer_limit: 34500000 # just under IBEX_CONTEXT_MAX_MESSAGE_BYTES
                      routes:
                        - name: websocket # on this status, Codex falls back to HTTP at once
                          match:
                            prefix: /
                            headers: [{ name: upgrade, present_match: true }]
                          direct_response:
                            status: 426
                            body: { inline_string: "This gateway takes HTTP, and no WebSocket.\n" }
                          typed_per_filter_config: &no_filter
                            envoy.filters.http.ext_proc:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                              disabled: true
                        # A call goes to a provider only on one of that provider's own paths, and only
                        # if it carries nothing that looks like another provider's credential.
                        - name: anthropic
                          match:
                            safe_regex: { regex: "/v1/(messages|complete|oauth)(/.*)?|/api/hello" }
                            headers:
                              - &no_azure_key { name: api-key, present_match: false }
                              - &no_google_key { name: x-goog-api-key, present_match: false }
                              - &no_key_in_query
                                name: ":path"
                                string_match: { safe_regex: { regex: ".*[?&](key|access_token|X-Amz-Signature)=.*" } }
                                invert_match: true
                              - &no_bearer_but_anthropics
                                name: authorization
                                string_match: { safe_regex: { regex: &not_anthropics "(AWS4-|((?i:bearer) +)?(ABSK|bedrock-|AIza|ya29[.]|sk-(proj-|svcacct-|admin-|.*T3BlbkFJ))).*" } }
                                invert_match: true
                                treat_missing_header_as_empty: true
                              - &no_key_but_anthropics
                                name: x-api-key
                                string_match: { safe_regex: { regex: *not_anthropics } }
                                invert_match: true
                                treat_missing_header_as_empty: true
                          route: &to_anthropic { cluster: anthropic, auto_host_rewrite: true, timeout: 0s }
                        - name: anthropic # other providers have some of these paths too
                          match:
                            safe_regex: { regex: "/v1/(agents|compliance|deployments?(_runs)?|dreams|environments|memory_stores|models|organizations|sessions|tunnels|user_profiles|vaults)(/[^:]*)?" }
                            headers: &for_anthropic
                              - { name: anthropic-version, present_match: true }
                              - *no_azure_key
                              - *no_google_key
                              - *no_key_in_query
                              - *no_bearer_but_anthropics
                              - *no_key_but_anthropics
                          route: *to_anthropic
                        - name: anthropic
                          match:
                            safe_regex: { regex: "/v1/(files|skills)(/[^:]*)?" }
                            headers: *for_anthropic
                          route: *to_anthropic
                          request_body_buffer_limit: 1048576
                          typed_per_filter_config: &streams_uploads # we see only their headers
                            envoy.filters.http.ext_proc:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                              overrides:
                                processing_mode: { request_body_mode: NONE, response_header_mode: SKIP }
                        - name: anthropic # for OpenAI's SDK, with Anthropic's key
                          match:
                            safe_regex: { regex: "/v1/(chat/completions|models)" }
                            headers:
                              - { name: authorization, string_match: { prefix: "Bearer sk-ant-" } }
                              - *no_azure_key
                              - *no_google_key
                              - *no_key_in_query
                              - *no_key_but_anthropics
                          route: *to_anthropic
                        - name: chatgpt # Codex with a ChatGPT login calls another backend
                          match:
                            safe_regex: { regex: "/(v1|backend-api/codex)/.*" }
                            headers:
                              - { name: chatgpt-account-id, present_match: true }
                              - *no_azure_key
                              - *no_google_key
                              - *no_key_in_query
                              - &no_anthropic_key { name: x-api-key, present_match: false }
                              - &no_bearer_but_openais
                                name: authorization
                                string_match: { safe_regex: { regex: "AWS4-.*|(?i:bearer) +(ABSK|bedrock-|AIza|ya29[.]|sk-ant-).*" } }
                                invert_match: true
                                treat_missing_header_as_empty: true
                          route:
                            cluster: chatgpt
                            auto_host_rewrite: true
                            timeout: 0s
                            regex_rewrite: { pattern: { regex: "^/v1/" }, substitution: /backend-api/codex/ }
                        - name: openai
                          match:
                            safe_regex: { regex: "/v1/((agents|alpha|assistants|batches|chat|chatkit|completions|content_provenance_checks|conversations|decisions|embeddings|evals|fine_tuning|live|moderations|organization|realtime|responses|safety|threads|vaults|vector_stores|webhook_[a-z_]+)(/.*)?|models(/ft:.*|/[^:]*)?)" }
                            headers: &for_openai
                              - *no_azure_key
                              - *no_google_key
                              - *no_key_in_query
                              - *no_anthropic_key
                              - *no_bearer_but_openais
                          route: &to_openai { cluster: openai, auto_host_rewrite: true, timeout: 0s }
                        - name: openai
                          match:
                            safe_regex: { regex: "/v1/(audio|containers|files|images|skills|uploads|videos)(/.*)?" }
                            headers: *for_openai
                          route: *to_openai
                          request_body_buffer_limit: 1048576
                          typed_per_filter_config: *streams_uploads
                        - name: gemini
                          match:
                            safe_regex: { regex: "(/download)?/v1((alpha|beta)/.*|/(models|tunedModels|files|cachedContents|batches|operations|interactions)([/:].*)?)" }
                            headers: &for_gemini
                              - *no_azure_key
                              - *no_anthropic_key
                              - name: authorization
                                string_match: { safe_regex: { regex: &not_googles "(AWS4-|((?i:bearer) +)?(ABSK|bedrock-|sk-(ant-|proj-|svcacct-|admin-|.*T3BlbkFJ))).*" } }
                                invert_match: true
                                treat_missing_header_as_empty: true
                              - name: x-goog-api-key
                                string_match: { safe_regex: { regex: *not_googles } }
                                invert_match: true
                                treat_missing_header_as_empty: true
                              - name: ":path"
                                string_match: { contains: X-Amz-Signature= }
                                invert_match: true
                          route: &to_gemini { cluster: gemini, auto_host_rewrite: true, timeout: 0s }
                        - name: gemini
                          match:
                            safe_regex: { regex: "/upload/v1((alpha|beta)/.*|/files([/:].*)?)" }
                            headers: *for_gemini
                          route: *to_gemini
                          request_body_buffer_limit: 1048576
                          typed_per_filter_config: *streams_uploads
                        - name: none
                          match: { prefix: / }
                          direct_response:
                            status: 404
                            body: { inline_string: "This gateway has no provider for that path and credential.\n" }
                          typed_per_filter_config: *no_filter
                http_filters:
                  - name: envoy.filters.http.ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service:
                        envoy_grpc: { cluster_name: context }
                        initial_metadata:
                          # Names the user, if your own authentication sets this header on every request:
                          # - { key: x-ibex-context-user-id, value: "%REQ(x-user-id)%" }
                      failure_mode_allow: false # or a failure would send the request without its directive
                      status_on_error: { code: ServiceUnavailable }
                      message_timeout: 85s # ibex-context answers within 12 seconds, and 2 more for each MB
                      request_attributes: [xds.route_name]
                      metadata_options: { receiving_namespaces: { untyped: [ibex.context] } }
                      processing_mode:
                        request_header_mode: SEND
                        request_body_mode: BUFFERED
                        response_header_mode: SEND
                        response_body_mode: NONE
                  # Sets a copy of each prepared call's response aside, as it passes, for the access log.
                  # Of plain events it keeps only the first and the last that have usage.
                  - name: envoy.filters.http.lua
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          function envoy_on_response(handle)
                            local metadata, headers = handle:streamInfo():dynamicMetadata(), handle:headers()
                            if not metadata:get("ibex.context") or headers:get(":status") ~= "200" then return end
                            local encoding, kind = headers:get("content-encoding") or "", headers:get("content-type") or ""
                            local is_plain_events = encoding == "" and kind:find("event-stream", 1, true)
                            local parts, room, pieces = 0, 8000000, {}
                            local function keep(number, data)
                              parts = number
                              handle:streamInfo():dynamicMetadata():set("ibex.context", tostring(number), handle:base64Escape(data))
                            end
                            local function end_line()
                              local line = table.concat(pieces) .. "\n"
                              local at = line:find('"usage', 1, true)
                              if at and line:find('"usage%a*"%s*:%s*{', at) then keep(math.min(parts + 1, 2), line) end
                              room, pieces = 8000000, {}
                            end
                            metadata:set("ibex.context", "encoding", encoding)
                            for chunk in handle:bodyChunks() do
                              local data, start = chunk:getBytes(0, chunk:length()), 1
                              room = room - #data - 50
                              if not is_plain_events and room > 0 then keep(parts + 1, data) end
                              while is_plain_events and start <= #data do
                                local stop = data:find("\n", start, true)
                                if room > 0 then pieces[#pieces + 1] = data:sub(start, stop) end
                                if stop then end_line() end
                                start = (stop or #data) + 1
                              end
                            end
                            end_line()
                          end
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                access_log: # tells ibex-context what each call cost, once its response has ended
                  - name: envoy.access_loggers.http_grpc
                    filter:
                      metadata_filter:
                        matcher: { filter: ibex.context, path: [{ key: receipt }], value: { present_match: true } }
                        match_if_key_not_found: false
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.grpc.v3.HttpGrpcAccessLogConfig
                      common_config:
                        log_name: usage
                        grpc_service: { envoy_grpc: { cluster_name: context } }
                        buffer_flush_interval: 0.25s

  clusters:
    - name: context
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
      per_connection_buffer_limit_bytes: 35000000
      health_checks: # a replica that is stopping says so, and serves until Envoy has noticed
        - grpc_health_check: {}
          interval: 0.5s
          no_traffic_interval: 0.5s
          timeout: 5s
          healthy_threshold: 1
          unhealthy_threshold: 1
      common_lb_config:
        healthy_panic_threshold: { value: 1 } # so that those are avoided while any is healthy
      circuit_breakers: &many_calls
        thresholds: [{ max_connections: 10000, max_pending_requests: 10000, max_requests: 10000 }]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
          http_filters: # The token is added here, since an access log's own metadata can't read a variable.
            - name: envoy.filters.http.header_mutation
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                mutations:
                  request_mutations:
                    - append:
                        header:
                          key: x-ibex-context-service-token
                          value: "%ENVIRONMENT(IBEX_CONTEXT_GRPC_SERVICE_TOKEN)%"
                        append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - name: envoy.filters.http.upstream_codec
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec
      load_assignment:
        cluster_name: context
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: context, port_value: 9092 }
    - name: openai
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *many_calls
      load_assignment:
        cluster_name: openai
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: api.openai.com, port_value: 443 }
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: api.openai.com
          auto_sni_san_validation: true
          common_tls_context: &trust
            validation_context:
              trusted_ca: { filename: /etc/ssl/certs/ca-certificates.crt }
    - name: anthropic
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *many_calls
      load_assignment:
        cluster_name: anthropic
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: api.anthropic.com, port_value: 443 }
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: api.anthropic.com
          auto_sni_san_validation: true
          common_tls_context: *trust
    - name: gemini
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *many_calls
      load_assignment:
        cluster_name: gemini
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: generativelanguage.googleapis.com, port_value: 443 }
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: generativelanguage.googleapis.com
          auto_sni_san_validation: true
          common_tls_context: *trust
    - name: chatgpt
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *many_calls
      load_assignment:
        cluster_name: chatgpt
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: chatgpt.com, port_value: 443 }
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: chatgpt.com
          auto_sni_san_validation: true
          common_tls_context: *trust
