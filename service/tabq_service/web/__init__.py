"""The HTTP side: parsing, access, routes and the OpenAPI document."""
