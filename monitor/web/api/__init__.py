"""The HTTP API, with one module for each resource. `web.routes` imports `app` at the first request.

The names of the models are the OpenAPI schema names, and the names of the routes are the operation ids. Generated
clients depend on both. Docstrings and field descriptions appear in /api/openapi.json.
"""
