-- The routines are replaced only if one of them is missing or has another source.
DO $routines$
DECLARE
  definitions text := $definitions$
@outbox_routines@
@trigger_routines@$definitions$;
BEGIN
  IF (SELECT count(*) FROM pg_proc JOIN pg_namespace home ON home.oid = pronamespace WHERE nspname = @schema_name@
      AND position(' AS $body$' || prosrc || '$body$' IN definitions) > 0)
    <> (SELECT count(*) FROM regexp_matches(definitions, ' AS [$]body[$]', 'g'))
  THEN
    EXECUTE definitions;
  END IF;
END
$routines$;
