"""The HTTP layer under the providers' clients, which makes streams and images cheap."""
