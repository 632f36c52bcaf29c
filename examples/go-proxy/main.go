// A reverse proxy in front of one provider. It sends each chat request through PrepareChat,
// and reports what the provider billed for it.
package main

import (
	"bytes"
	"context"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"time"

	contextv1 "github.com/Rick1330/ibex-harness/packages/proto/gen/go/ibex/context/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const maxBodyBytes = 16 << 20 // the service's own default

var apis = map[string]string{
	"/v1/chat/completions": "openai_chat",
	"/v1/responses":        "openai_responses",
	"/v1/messages":         "anthropic_messages",
}

var (
	listen    = flag.String("listen", "127.0.0.1:8080", "where to listen")
	upstream  = flag.String("upstream", "https://api.openai.com", "the provider")
	service   = flag.String("context", "127.0.0.1:9092", "the ibex-context server")
	directive = flag.String("directive", "", "the instructions to inject")
	deadline  = flag.Duration("deadline", 500*time.Millisecond, "for each PrepareChat call")
)

type proxy struct {
	client   contextv1.ContextAssemblyServiceClient
	provider http.Handler
}

func (p proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet && r.URL.Path == "/v1/models" {
		p.provider.ServeHTTP(w, r)
		return
	}
	// Any other path might reach a model, and would do so without the directive.
	api, isChat := apis[r.URL.Path]
	if !isChat || r.Method != http.MethodPost {
		http.Error(w, "this route is closed", http.StatusForbidden)
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if err != nil {
		http.Error(w, "cannot read the body", http.StatusBadRequest)
		return
	}
	reply, err := p.prepare(r.Context(), api, body)
	if err != nil {
		refuse(w, err)
		return
	}
	for name, value := range reply.Headers {
		r.Header.Set(name, strings.Join(append(r.Header.Values(name), value), ","))
	}
	r.Body = io.NopCloser(bytes.NewBufferString(reply.Body))
	r.ContentLength = int64(len(reply.Body))
	r.Header.Del("Accept-Encoding") // Go then asks for gzip itself, and gives us plain text
	response := &copier{ResponseWriter: w}
	defer func() { go p.report(reply.Receipt, response) }() // even if the client has hung up
	p.provider.ServeHTTP(response, r)
}

func (p proxy) prepare(ctx context.Context, api string, body []byte) (*contextv1.PrepareChatResponse, error) {
	ctx, cancel := forService(ctx)
	defer cancel()
	request := &contextv1.PrepareChatRequest{Api: api, Body: string(body), Directive: directive}
	return p.client.PrepareChat(ctx, request, grpc.MaxCallRecvMsgSize(2*maxBodyBytes))
}

func forService(ctx context.Context) (context.Context, context.CancelFunc) {
	if token := os.Getenv("IBEX_CONTEXT_GRPC_SERVICE_TOKEN"); token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "x-ibex-context-service-token", token)
	}
	return context.WithTimeout(ctx, *deadline)
}

// refuse fails closed, so that no request reaches the provider without its directive.
func refuse(w http.ResponseWriter, err error) {
	failure := status.Convert(err)
	for _, detail := range failure.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			switch info.Reason {
			case "INVALID_FIELD", "LIMIT_EXCEEDED", "BUDGET_TOO_SMALL":
				http.Error(w, info.Reason+": "+failure.Message(), http.StatusBadRequest)
				return
			}
		}
	}
	log.Printf("PrepareChat failed: %s", failure.Code())
	http.Error(w, "the context service is unavailable", http.StatusServiceUnavailable)
}

func main() {
	flag.Parse()
	target, err := url.Parse(*upstream)
	if err != nil {
		log.Fatal(err)
	}
	connection, err := grpc.Dial(*service, grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	provider := httputil.NewSingleHostReverseProxy(target)
	provider.FlushInterval = -1 // pass a streamed reply on at once
	direct := provider.Director
	provider.Director = func(r *http.Request) {
		direct(r)
		r.Host = target.Host
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("listening on %s", listener.Addr())
	log.Fatal(http.Serve(listener, proxy{contextv1.NewContextAssemblyServiceClient(connection), provider}))
}
