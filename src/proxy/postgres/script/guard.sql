-- The schema may be shared with the application, so make sure that what has our names is ours.
DO $guard$
DECLARE
  home oid := (SELECT oid FROM pg_namespace WHERE nspname = @schema_name@);
  stranger text;
BEGIN
  -- Two runs of this script take turns.
  PERFORM pg_advisory_xact_lock(hashtextextended('herdless script', 0));
  SELECT oid::regprocedure INTO stranger FROM pg_proc
    WHERE pronamespace = home AND proname IN ('purge', 'purge_all') AND prosrc NOT LIKE '%.outbox (tags) VALUES%'
    AND pg_get_function_identity_arguments(oid) ~ '^$|^(VARIADIC )?([a-z_]+ )?text[[]]$';
  IF NOT FOUND THEN
    SELECT oid::regclass INTO stranger FROM pg_class c WHERE relnamespace = home AND relname IN ('outbox', 'herdless_history') AND NOT (
      EXISTS (SELECT FROM pg_proc WHERE pronamespace = home AND proname = 'purge_all')
      AND relname::text || ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY 1)
        IN ('{outbox,id,tags,written}', '{outbox,tags,templates,written,xid}', '{herdless_history,id,is_only_row,trimmed_up_to}'));
  END IF;
  IF stranger IS NOT NULL THEN
    RAISE 'herdless: % already exists, and herdless did not make it', stranger
      USING HINT = 'Set postgres.schema to a schema for herdless alone, and print the script again.';
  END IF;
  IF home IS NULL THEN
    CREATE SCHEMA @schema@;
  END IF;
END
$guard$;
