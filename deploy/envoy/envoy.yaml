# One base URL for OpenAI, Anthropic and Gemini, with every chat call prepared by ibex-context.
# Clients send their own API keys. It has no authentication or TLS of its own.
static_resources:
  listeners:
    - name: llm
      address:
        socket_address: { address: 0.0.0.0, port_value: 10000 }
      per_connection_buffer_limit_bytes: 16000000 # just under IBEX_CONTEXT_MAX_MESSAGE_BYTES
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: llm
                request_timeout: 120s # to send a request
                stream_idle_timeout: 900s # a model may think for long before it answers
                route_config:
                  virtual_hosts:
                    - name: providers
                      domains: ["*"]
                      routes:
                        - name: anthropic
                          match:
                            prefix: /
                            headers: [{ name: anthropic-version, present_match: true }]
                          route: { cluster: anthropic, auto_host_rewrite: true, timeout: 0s }
                        - name: gemini
                          match:
                            prefix: /
                            headers: [{ name: x-goog-api-key, present_match: true }]
                          route: { cluster: gemini, auto_host_rewrite: true, timeout: 0s }
                        - name: gemini # for a client with its key in the query
                          match:
                            safe_regex: { regex: "(/upload)?/v1beta/.*|/v1/models/[^/]+:[A-Za-z]+" }
                          route: { cluster: gemini, auto_host_rewrite: true, timeout: 0s }
                        - name: openai
                          match: { prefix: / }
                          route: { cluster: openai, auto_host_rewrite: true, timeout: 0s }
                http_filters:
                  - name: envoy.filters.http.ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service:
                        envoy_grpc: { cluster_name: context }
                        initial_metadata:
                          - key: x-ibex-context-service-token
                            value: "%ENVIRONMENT(IBEX_CONTEXT_GRPC_SERVICE_TOKEN)%"
                      failure_mode_allow: false # or a failure would send the request without its directive
                      status_on_error: { code: ServiceUnavailable }
                      message_timeout: 12s # ibex-context answers within 10 seconds
                      request_attributes: [xds.route_name]
                      processing_mode:
                        request_header_mode: SEND
                        request_body_mode: BUFFERED
                        response_header_mode: SEND
                        response_body_mode: NONE
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: context
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
      per_connection_buffer_limit_bytes: 17000000
      circuit_breakers: &many_calls
        thresholds: [{ max_connections: 10000, max_pending_requests: 10000, max_requests: 10000 }]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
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
