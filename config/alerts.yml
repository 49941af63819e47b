# Alerting rules for Prometheus. List this file under `rule_files`, and give each fleet a job of its own.

groups:
  - name: herdless
    rules:
      - alert: HerdlessInstanceDown
        expr: up == 0 and on (job, instance) max_over_time(herdless_config_info[1h])
        for: 2m
        annotations:
          summary: An instance does not answer its scrapes.
      - alert: HerdlessRequestsFailing
        expr: sum by (job) (rate(herdless_requests_total{outcome="failed"}[5m])) / sum by (job) (rate(herdless_requests_total[5m])) > 0.01
        for: 5m
        annotations:
          summary: Requests fail, because the origin does and there is no stale entry.
      - alert: HerdlessOriginDown
        expr: herdless_breaker_open == 1
        for: 1m
        annotations:
          summary: The origin is down. Stale entries may be hiding this from clients.
      - alert: HerdlessOriginFailing
        expr: sum by (job, route) (rate(herdless_origin_responses_total{class=~"5xx|none"}[5m])) / sum by (job, route) (rate(herdless_origin_responses_total[5m])) > 0.05
        for: 5m
        annotations:
          summary: The origin fails on a route. Stale entries may be hiding this from clients.
      - alert: HerdlessRedisDownOrFull
        expr: herdless_redis_state{state=~"away|full"} == 1
        for: 1m
        annotations:
          summary: Redis is unreachable or full, so each instance fetches for itself.
      - alert: HerdlessPurgesUnheard
        expr: herdless_purges_unheard == 1
        for: 5m
        annotations:
          summary: Purges cannot be heard, so entries are fresh for at most 30 s and the origin gets more calls.
      - alert: HerdlessHitDenied
        expr: increase(herdless_verified_total{result="denied"}[1h]) > 0
        annotations:
          summary: The origin would have refused a hit, which may be a leak. Run `herdless wrong`.
      - alert: HerdlessWrongResponses
        expr: sum by (job, route) (rate(herdless_verified_total{result!="same"}[1h])) / sum by (job, route) (rate(herdless_verified_total[1h])) > 0.02
        annotations:
          summary: Over 2% of a route's verified hits are wrong. Run `herdless wrong`.
      - alert: HerdlessReloadFailed
        expr: herdless_reload_failed == 1
        annotations:
          summary: A new config was refused, and the old one is still in use.
      - alert: HerdlessJwksNotLoaded
        expr: herdless_jwks_loaded == 0
        for: 5m
        annotations:
          summary: The JWKS cannot be read, so new keys are not picked up, or no token is live.
      - alert: HerdlessConfigsDiffer
        expr: count by (job) (count by (job, hash) (herdless_config_info)) > 1
        for: 15m
        annotations:
          summary: The instances of a fleet have different configs. Run `herdless fleet`.
      - alert: HerdlessPostgresPurgesLate
        expr: herdless_postgres_lag_seconds > 10
        for: 1m
        annotations:
          summary: Purges from PostgreSQL are over 10 s behind.
      - alert: HerdlessPostgresTriggersOutdated
        expr: herdless_postgres_state{state="outdated"} == 1
        for: 1m
        annotations:
          summary: PostgreSQL's triggers do not fit its tables. Run the SQL from `herdless postgres` again.
