DO $uninstall$
DECLARE
  tables regclass[] := array_remove(ARRAY[to_regclass(@outbox_name@), to_regclass(@history_name@)], NULL);
  routine regprocedure;
BEGIN
  IF EXISTS (SELECT FROM @schema@.herdless_handlers()) THEN
    RAISE 'herdless: some triggers are left; run this script again';
  END IF;
  IF tables <> '{}' THEN
    CALL @schema@.herdless_lock(tables, 'ACCESS EXCLUSIVE');
    EXECUTE 'DROP TABLE ' || array_to_string(tables, ', ');
  END IF;
  DROP FUNCTION @schema@.purge(text[]), @schema@.purge_all();
  FOR routine IN SELECT p.oid FROM pg_proc p JOIN pg_namespace home ON home.oid = pronamespace
    WHERE nspname = @schema_name@ AND proname ~
      '^herdless_(history|read|trim|relatives|missing|source|check|define|handlers|keep_only|lock|reconcile)$'
  LOOP
    EXECUTE format('DROP ROUTINE %s', routine);
  END LOOP;
  IF @schema_name@ <> 'public' THEN
    BEGIN
      DROP SCHEMA @schema@;
    EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
      -- The schema is shared with the application, and stays.
    END;
  END IF;
END
$uninstall$;
