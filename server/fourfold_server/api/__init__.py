"""The ways in: gRPC, HTTP and the scrape, over one service."""
