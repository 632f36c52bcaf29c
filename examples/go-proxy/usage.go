package main

import (
	"bytes"
	"context"
	"encoding/json"
	"log"
	"net/http"

	contextv1 "github.com/Rick1330/ibex-harness/packages/proto/gen/go/ibex/context/v1"
	"google.golang.org/grpc/status"
)

// copier keeps a copy of a response as it passes.
type copier struct {
	http.ResponseWriter
	status int
	body   []byte
}

func (c *copier) WriteHeader(status int) {
	c.status = status
	c.ResponseWriter.WriteHeader(status)
}

func (c *copier) Write(data []byte) (int, error) {
	if len(c.body) < maxBodyBytes {
		c.body = append(c.body, data...)
	}
	return c.ResponseWriter.Write(data)
}

func (c *copier) Flush() { c.ResponseWriter.(http.Flusher).Flush() }

func (p proxy) report(receipt string, response *copier) {
	if response.status != http.StatusOK {
		return
	}
	ctx, cancel := forService(context.Background())
	defer cancel()
	request := &contextv1.ReportUsageRequest{Receipt: receipt, Usage: usageIn(response.body)}
	if _, err := p.client.ReportUsage(ctx, request); err != nil {
		log.Printf("ReportUsage failed: %s", status.Code(err))
	}
}

// usageIn gives null if there is none. A stream's later counts replace its earlier ones.
func usageIn(body []byte) string {
	type holder struct{ Usage map[string]interface{} }
	events := [][]byte{body}
	if !json.Valid(body) {
		events = bytes.Split(body, []byte("\n"))
	}
	var usage map[string]interface{}
	for _, text := range events {
		var event struct {
			holder
			Message, Response holder
		}
		json.Unmarshal(bytes.TrimPrefix(text, []byte("data:")), &event) // other lines have none
		for _, found := range []holder{event.holder, event.Message, event.Response} {
			if usage == nil {
				usage = found.Usage
			}
			for name, count := range found.Usage {
				if count != nil {
					usage[name] = count
				}
			}
		}
	}
	text, _ := json.Marshal(usage)
	return string(text)
}
