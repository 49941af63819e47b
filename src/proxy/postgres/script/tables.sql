-- Both tables are unlogged, so that no publication includes them and a write adds nothing to the WAL.
DO $tables$
DECLARE
  own regclass;
BEGIN
  IF to_regclass(@outbox_name@) IS NULL THEN
    -- A row is one statement's tags. Null tags stand for all that `templates` can give, or with none, for everything.
    CREATE UNLOGGED TABLE @schema@.outbox (
      tags text[],
      written timestamptz NOT NULL DEFAULT clock_timestamp(),
      templates text[],
      xid xid8 NOT NULL DEFAULT pg_current_xact_id()
    );
    CREATE INDEX ON @schema@.outbox (xid);
  ELSIF EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass(@outbox_name@) AND attname = 'id') THEN
    -- This is version 1 of the outbox. Its rows become this transaction's, so every reader gets them.
    CALL @schema@.herdless_lock(ARRAY[to_regclass(@outbox_name@)], 'ACCESS EXCLUSIVE');
    ALTER TABLE @schema@.outbox DROP id, ADD templates text[], ADD xid xid8 NOT NULL DEFAULT pg_current_xact_id();
    ALTER TABLE @schema@.outbox SET UNLOGGED;
    CREATE INDEX ON @schema@.outbox (xid);
  END IF;
  IF to_regclass(@history_name@) IS NULL THEN
    CREATE UNLOGGED TABLE @schema@.herdless_history (
      is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
      id uuid NOT NULL DEFAULT gen_random_uuid(),
      trimmed_up_to xid8 NOT NULL DEFAULT '0'
    );
    INSERT INTO @schema@.herdless_history DEFAULT VALUES;
  END IF;
  -- Some tools turn row security on for every table. With this policy that changes nothing, and grants still apply.
  FOR own IN SELECT id FROM unnest(ARRAY[@outbox_name@, @history_name@]::regclass[]) id
    WHERE NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = id AND polname = 'herdless')
  LOOP
    CALL @schema@.herdless_lock(ARRAY[own], 'ACCESS EXCLUSIVE');
    EXECUTE format('CREATE POLICY herdless ON %s USING (true)', own);
  END LOOP;
END
$tables$;
