"""The dashboard and the HTTP API: server, authentication, page layout, views, charts and templates."""
