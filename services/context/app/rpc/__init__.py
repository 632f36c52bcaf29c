"""The gRPC transport. Nothing in here is public."""

import os

# gRPC's C core writes its own unstructured lines to standard error, ahead of our one clear line.
# It reads this once, as it loads.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
