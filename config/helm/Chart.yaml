apiVersion: v2
name: herdless
description: An HTTP caching reverse proxy that asks the origin once per key for a whole fleet
version: 0.2.0
appVersion: 0.2.0
