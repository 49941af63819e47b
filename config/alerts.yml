# Alerting rules for Prometheus. List this file under `rule_files`.

groups:
  - name: herdless
    rules:
      - alert: HerdlessRequestsFailing # the origin failed, and there was no stale entry
        expr: sum(rate(herdless_requests_total{outcome="failed"}[5m])) / sum(rate(herdless_requests_total[5m])) > 0.01
        for: 5m
      - alert: HerdlessOriginDown # stale entries may be hiding this from clients
        expr: herdless_breaker_open == 1
        for: 1m
      - alert: HerdlessOriginFailing # on one route, where stale entries may be hiding it from clients
        expr: sum by (route) (rate(herdless_origin_responses_total{class=~"5xx|none"}[5m])) / sum by (route) (rate(herdless_origin_responses_total[5m])) > 0.05
        for: 5m
      - alert: HerdlessRedisDownOrFull # instances are fetching for themselves
        expr: herdless_redis_state{state=~"away|full"} == 1
        for: 1m
      - alert: HerdlessPurgesUnheard # entries are fresh for at most 30 s, so the origin gets more calls
        expr: herdless_purges_unheard == 1
        for: 5m
      - alert: HerdlessHitDenied # a hit that the origin would have refused, which may be a leak
        expr: increase(herdless_verified_total{result="denied"}[1h]) > 0
      - alert: HerdlessWrongResponses
        expr: sum by (route) (rate(herdless_verified_total{result!="same"}[1h])) / sum by (route) (rate(herdless_verified_total[1h])) > 0.02
      - alert: HerdlessReloadFailed
        expr: herdless_reload_failed == 1
      - alert: HerdlessJwksNotLoaded # new keys are not picked up, or no token is live
        expr: herdless_jwks_loaded == 0
        for: 5m
      - alert: HerdlessConfigsDiffer
        expr: count(count by (hash) (herdless_config_info)) > 1
        for: 15m
      - alert: HerdlessPostgresPurgesLate # only with [postgres]
        expr: herdless_postgres_lag_seconds > 10
        for: 1m
      - alert: HerdlessPostgresTriggersOutdated # run the SQL from `herdless postgres` again
        expr: herdless_postgres_state{state="outdated"} == 1
        for: 1m
