"""The benchmark: herdless beside HAProxy, nginx and Varnish, and on its own at scale."""
