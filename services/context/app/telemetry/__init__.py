"""One typed record for each call, written to the log and the metrics."""
