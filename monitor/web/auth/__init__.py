"""Authentication of HTTP requests: the middleware, the host policy and the sign-in forms."""
