"""Names on the wire that the server and the client share."""

from ibex.context.v1 import context_pb2 as pb

SERVICE: str = pb.DESCRIPTOR.services_by_name["ContextAssemblyService"].full_name
TOKEN_KEY = "x-ibex-context-service-token"
STATUS_KEY = "grpc-status-details-bin"
