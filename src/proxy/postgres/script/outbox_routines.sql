-- The routines that write, read and trim the outbox. Those with SECURITY DEFINER run as their owner, so that
-- callers need no further grant. They fix the search path, or a caller could have its own operators run as the owner.

CREATE OR REPLACE FUNCTION @schema@.purge(VARIADIC tags text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
  tags := array_remove(tags, NULL);
  IF coalesce(cardinality(tags), 0) = 0 THEN RETURN; END IF;
  INSERT INTO @schema@.outbox (tags) VALUES (CASE WHEN cardinality(tags) <= @most_tags@ THEN tags END);@notify@
END
$body$;

CREATE OR REPLACE FUNCTION @schema@.purge_all() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
  INSERT INTO @schema@.outbox (tags) VALUES (NULL);@notify@
END
$body$;

-- A crash or a failover empties both unlogged tables, and transaction ids may then be used again. A dump that is
-- restored elsewhere has ids from the future. Either way a new history begins, in which old cursors mean nothing.
CREATE OR REPLACE FUNCTION @schema@.herdless_history(OUT history text, OUT trimmed_up_to xid8)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
  SELECT h.id, h.trimmed_up_to INTO history, trimmed_up_to FROM @schema@.herdless_history h;
  IF NOT FOUND OR trimmed_up_to >= pg_snapshot_xmax(pg_current_snapshot()) THEN
    INSERT INTO @schema@.herdless_history AS h DEFAULT VALUES
      ON CONFLICT (is_only_row) DO UPDATE SET id = DEFAULT, trimmed_up_to = DEFAULT
      RETURNING h.id, h.trimmed_up_to INTO history, trimmed_up_to;
  END IF;
  history := history || '/' || @outbox_name@::regclass::oid;
END
$body$;

-- Sums up the rows that have been committed since the snapshot `since`, in whatever order. Only the index entries of
-- those transactions are visited, so the cost does not depend on the rows that wait for removal or for a vacuum.
-- As it is STABLE, its queries all see the snapshot that it returns.
CREATE OR REPLACE FUNCTION @schema@.herdless_read(known_history text, since pg_snapshot) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
  present pg_snapshot := pg_current_snapshot();
  outbox oid := @outbox_name@::regclass;
  history text;
  trimmed_up_to xid8;
  is_complete boolean;
  first xid8;
  stragglers xid8[];
BEGIN
  IF row_security_active(outbox) THEN
    IF NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = outbox AND polname = 'herdless')
      OR EXISTS (SELECT FROM pg_policy WHERE polrelid = outbox AND NOT polpermissive) THEN
      RAISE 'row security hides the rows of the outbox; drop its policies and run the SQL from `herdless postgres`';
    END IF;
  END IF;
  SELECT * INTO history, trimmed_up_to FROM @schema@.herdless_history();
  is_complete := CASE WHEN since IS NULL THEN trimmed_up_to = '0' ELSE history = known_history
    AND trimmed_up_to < pg_snapshot_xmin(since) AND pg_snapshot_xmax(since) <= pg_snapshot_xmax(present) END;
  first := trimmed_up_to;
  IF is_complete AND since IS NOT NULL THEN
    first := pg_snapshot_xmax(since);
    stragglers := ARRAY(SELECT xid FROM pg_snapshot_xip(since) xid WHERE pg_visible_in_snapshot(xid, present));
  END IF;
  RETURN (
    WITH news AS NOT MATERIALIZED (
      SELECT * FROM @schema@.outbox WHERE xid >= first AND xid < pg_snapshot_xmax(present)
      UNION ALL SELECT * FROM @schema@.outbox WHERE xid = ANY (stragglers)
      LIMIT @most_rows@ + 1)
    SELECT json_build_object(
      'history', history, 'snapshot', present::text, 'is_complete', is_complete, 'changes', (@changes@)));
END
$body$;

-- Removes some of the rows of transactions before `bound`, and returns whether there may be more.
-- A reader that had not got that far finds out from `trimmed_up_to`.
CREATE OR REPLACE FUNCTION @schema@.herdless_trim(bound xid8) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $body$
DECLARE
  first xid8;
  last xid8;
BEGIN
  IF NOT pg_try_advisory_xact_lock(hashtextextended(@outbox_name@, 1)) THEN RETURN false; END IF;
  bound := least(bound, pg_snapshot_xmin(pg_current_snapshot()));
  SELECT trimmed_up_to INTO first FROM @schema@.herdless_history;
  SELECT xid INTO last
    FROM (SELECT xid FROM @schema@.outbox WHERE xid > first AND xid < bound ORDER BY xid LIMIT 10000) oldest
    ORDER BY xid DESC LIMIT 1;
  IF NOT FOUND THEN RETURN false; END IF;
  UPDATE @schema@.herdless_history SET trimmed_up_to = last WHERE is_only_row;
  DELETE FROM @schema@.outbox WHERE xid > first AND xid <= last;
  RETURN true;
END
$body$;
