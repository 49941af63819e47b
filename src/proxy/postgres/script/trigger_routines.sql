-- The routines that install triggers and check them. Each listed table has one trigger function, whose comment is the
-- table's full name. A trigger function with no comment is no longer wanted.

-- A statement fires only the triggers of the table that it names. So triggers are needed on a table, on its partitions
-- and children, and on every parent of those.
CREATE OR REPLACE FUNCTION @schema@.herdless_relatives(listed oid) RETURNS SETOF oid
LANGUAGE sql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $body$
  WITH RECURSIVE below (id) AS (SELECT listed UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = id),
    above (id) AS (TABLE below UNION SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = id)
  TABLE above
$body$;

-- The triggers that a listed table lacks, or has in a state in which some sessions do not fire them.
CREATE OR REPLACE FUNCTION @schema@.herdless_missing(handler name, listed oid)
RETURNS TABLE (relative oid, event text, is_absent boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $body$
  SELECT id, event, t.oid IS NULL
  FROM @schema@.herdless_relatives(listed) id CROSS JOIN unnest('{insert,update,delete,truncate}'::text[]) event
  LEFT JOIN LATERAL (SELECT * FROM pg_trigger WHERE tgrelid = id AND tgname = (handler || '_' || event)::name LIMIT 1) t ON true
  WHERE t.tgenabled IS DISTINCT FROM 'A'
$body$;

-- The source of a table's trigger function: `template` with the foreign keys filled in. Raises if it could not work
-- when run as `owner`.
CREATE OR REPLACE FUNCTION @schema@.herdless_source(listed regclass, owner name, columns text[], keys text[], targets text[], template text)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $body$
DECLARE
  culprit text;
  link record;
  fillings text[] := '{}';
BEGIN
  IF (SELECT relkind NOT IN ('r', 'p') FROM pg_class WHERE oid = listed) THEN
    RAISE '% is not a table; for a view, list the tables behind it', listed;
  END IF;
  -- PostgreSQL fails a write that reaches a foreign table if a trigger asks for the written rows.
  SELECT inhrelid::regclass INTO culprit FROM @schema@.herdless_relatives(listed) id
    JOIN pg_inherits ON inhparent = id JOIN pg_class c ON c.oid = inhrelid WHERE relkind = 'f';
  IF FOUND THEN RAISE 'the foreign table % shares a parent with %, so triggers would make writes to it fail', culprit, listed; END IF;
  SELECT wanted INTO culprit FROM unnest(columns) wanted
    WHERE NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = listed AND attname = wanted::name);
  IF FOUND THEN RAISE '% has no column %', listed, quote_ident(culprit); END IF;
  FOR n IN 1 .. cardinality(keys) LOOP
    SELECT confrelid::regclass AS parent, p.attname, oprnamespace::regnamespace, oprname INTO link FROM pg_constraint c
      JOIN pg_attribute k ON k.attrelid = conrelid AND conkey = ARRAY[k.attnum]
      JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = confkey[1]
      JOIN pg_operator o ON o.oid = conpfeqop[1]
      WHERE conrelid = listed AND contype = 'f' AND k.attname = keys[n]::name
      -- A key to a partitioned table has a constraint for each partition too.
      AND NOT EXISTS (SELECT FROM pg_constraint whole WHERE whole.oid = c.conparentid AND whole.conrelid = listed)
      ORDER BY conname LIMIT 1;
    IF NOT FOUND THEN RAISE '% has no foreign key on the column % alone', listed, quote_ident(keys[n]); END IF;
    IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = link.parent AND attname = targets[n]::name) THEN
      RAISE '% has no column %', link.parent, quote_ident(targets[n]);
    END IF;
    IF NOT (has_column_privilege(owner, link.parent, link.attname, 'SELECT') AND has_column_privilege(owner, link.parent, targets[n], 'SELECT')
      AND has_schema_privilege(owner, (SELECT relnamespace FROM pg_class WHERE oid = link.parent), 'USAGE')) THEN
      RAISE 'the role % needs SELECT on %, and USAGE on its schema', quote_ident(owner), link.parent;
    END IF;
    fillings := fillings || format('%s p WHERE p.%I OPERATOR(%s.%s)', link.parent, link.attname, link.oprnamespace, link.oprname)
      || quote_literal(link.parent);
  END LOOP;
  RETURN format(replace(template, chr(13), ''), VARIADIC fillings);
END
$body$;

-- What is wrong with a table's triggers, if anything, and a version of the table. The version changes with whatever
-- may have changed rows without firing a trigger: other partitions, other columns, renamed values of an enum, or
-- triggers that were touched.
CREATE OR REPLACE FUNCTION @schema@.herdless_check(handler name, table_name name, columns text[], keys text[], targets text[], template text)
RETURNS json LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $body$
DECLARE
  installed record;
  problem text;
BEGIN
  SELECT p.oid, p.xmin, prosrc, pg_get_userbyid(proowner) AS owner, c.oid AS listed INTO installed FROM pg_proc p
    JOIN pg_namespace home ON home.oid = pronamespace AND home.nspname = @schema_name@
    JOIN pg_description d ON d.objoid = p.oid AND d.classoid = 'pg_proc'::regclass
    JOIN pg_class c ON relname = table_name AND format('%s.%I', relnamespace::regnamespace, relname) = description
    WHERE proname = handler;
  IF NOT FOUND THEN RETURN json_build_object('problem', 'they are missing', 'version', 0); END IF;
  BEGIN
    IF installed.prosrc <> @schema@.herdless_source(installed.listed, installed.owner, columns, keys, targets, template) THEN
      problem := 'they were made for other settings or other foreign keys';
    ELSE
      SELECT format('they are %s on %s', CASE WHEN is_absent THEN 'missing' ELSE 'not always enabled' END, relative::regclass)
        INTO problem FROM @schema@.herdless_missing(handler, installed.listed) LIMIT 1;
    END IF;
  EXCEPTION WHEN raise_exception THEN
    problem := SQLERRM;
  END;
  IF problem IS NULL THEN
    SELECT format('a subscription writes %s without firing them, so follow its publisher', srrelid::regclass) INTO problem
      FROM pg_subscription_rel WHERE srrelid IN (SELECT @schema@.herdless_relatives(installed.listed)) LIMIT 1;
  END IF;
  RETURN json_build_object('problem', problem, 'version', hashtextextended(concat(installed.xmin, problem,
    ARRAY(SELECT concat(id, ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = id AND tgfoid = installed.oid ORDER BY tgname))
          FROM @schema@.herdless_relatives(installed.listed) id ORDER BY id),
    ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = installed.listed AND attnum > 0 ORDER BY attnum),
    ARRAY(SELECT e.xmin FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_enum e ON enumtypid IN (t.oid, typelem, typbasetype)
          WHERE attrelid = installed.listed ORDER BY e.oid)), 0));
END
$body$;

-- Makes a table's trigger function, unless it is already as wanted. This locks no table.
-- The text of a date, an interval, bytes or a float would otherwise depend on the settings of the writer's session.
-- A session keeps the plan of its first statement. If that changed a million rows and `jit` were on, the plan would
-- be compiled again for each later statement, however small.
CREATE OR REPLACE PROCEDURE @schema@.herdless_define(handler name, listed regclass, source text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
  signature text := format('%I.%I()', @schema_name@, handler);
  full_name text := (SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = listed);
BEGIN
  IF source IS DISTINCT FROM (SELECT prosrc FROM pg_proc WHERE oid = to_regprocedure(signature)) THEN
    EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
      SET search_path = pg_catalog, pg_temp SET jit = off SET DateStyle = ISO SET TimeZone = ''UTC''
      SET IntervalStyle = postgres SET bytea_output = hex SET extra_float_digits = 1 AS %L', signature, source);
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', signature);
  END IF;
  IF full_name IS DISTINCT FROM obj_description(to_regprocedure(signature), 'pg_proc') THEN
    EXECUTE format('COMMENT ON FUNCTION %s IS %L', signature, full_name);
  END IF;
END
$body$;

-- Every trigger function, of this release or an earlier one. `listed` is null for one that is no longer wanted.
CREATE OR REPLACE FUNCTION @schema@.herdless_handlers() RETURNS TABLE (id regprocedure, handler name, listed regclass)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $body$
  SELECT p.oid::regprocedure, proname, to_regclass(obj_description(p.oid, 'pg_proc'))
  FROM pg_proc p JOIN pg_namespace home ON home.oid = pronamespace
  WHERE nspname = @schema_name@ AND proname ~ '^herdless_[0-9a-f]{16}$'
$body$;

CREATE OR REPLACE PROCEDURE @schema@.herdless_keep_only(wanted name[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
  unwanted regprocedure;
BEGIN
  FOR unwanted IN SELECT id FROM @schema@.herdless_handlers() WHERE handler <> ALL (wanted) LOOP
    EXECUTE format('COMMENT ON FUNCTION %s IS NULL', unwanted);
  END LOOP;
END
$body$;

-- A deadlock needs a transaction that waits for one lock while it holds another. So this waits for one table only, and
-- starts over with nothing held if another is busy. Queries queue behind each wait, so the waits start short. They
-- grow past a second, because only then does PostgreSQL cancel an autovacuum that is in the way.
CREATE OR REPLACE PROCEDURE @schema@.herdless_lock(tables regclass[], mode text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 1 AS $body$
DECLARE
  deadline timestamptz := clock_timestamp() + interval '20 s';
  patience int := 50;
  began timestamptz;
  busy regclass := tables[1];
BEGIN
  LOOP
    began := clock_timestamp();
    BEGIN
      PERFORM set_config('lock_timeout', patience::text, true);
      EXECUTE format('LOCK TABLE ONLY %s IN %s MODE', busy, mode);
      FOREACH busy IN ARRAY tables LOOP
        EXECUTE format('LOCK TABLE ONLY %s IN %s MODE NOWAIT', busy, mode);
      END LOOP;
      RETURN;
    EXCEPTION WHEN lock_not_available THEN
      IF began > deadline THEN
        RAISE 'herdless: % stayed locked for 20 s', busy
          USING HINT = 'Run the script again once the long transaction on that table has ended.';
      END IF;
    END;
    -- Give the application as much time as it may have lost.
    PERFORM pg_sleep_for(clock_timestamp() - began + interval '10 ms');
    patience := least(patience * 2, 1500);
  END LOOP;
END
$body$;

-- Makes and drops triggers until they are as wanted, on one table and its relatives, or on every table if that is null.
-- It locks only the tables on which something differs.
CREATE OR REPLACE PROCEDURE @schema@.herdless_reconcile(scope regclass)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = 1 AS $body$
DECLARE
  relatives oid[] := ARRAY(SELECT @schema@.herdless_relatives(scope));
  tables regclass[];
  statements text[];
  statement text;
  drops boolean;
BEGIN
  FOR pass IN 1 .. 2 LOOP
    SELECT array_agg(relative::regclass ORDER BY relative <> scope), array_agg(sql), bool_or(is_drop)
    INTO tables, statements, drops FROM (
      SELECT tgrelid, true, format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass)
      FROM @schema@.herdless_handlers() h JOIN pg_trigger ON tgfoid = h.id
      WHERE h.listed IS NULL OR tgrelid NOT IN (SELECT @schema@.herdless_relatives(h.listed))
      UNION ALL
      -- With ALWAYS, a trigger fires in a session whose session_replication_role is replica too.
      SELECT relative, false, format(
        CASE WHEN is_absent THEN 'CREATE TRIGGER %1$I AFTER %3$s ON %2$s %4$s EXECUTE FUNCTION %5$s;' ELSE '' END
          || 'ALTER TABLE ONLY %2$s ENABLE ALWAYS TRIGGER %1$I',
        h.handler || '_' || event, relative::regclass, event,
        CASE event WHEN 'insert' THEN 'REFERENCING NEW TABLE AS new_rows' WHEN 'delete' THEN 'REFERENCING OLD TABLE AS old_rows'
          WHEN 'update' THEN 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows' END,
        h.id)
      FROM @schema@.herdless_handlers() h, @schema@.herdless_missing(h.handler, h.listed) WHERE h.listed IS NOT NULL
    ) differences (relative, is_drop, sql) WHERE scope IS NULL OR relative = ANY (relatives);
    EXIT WHEN tables IS NULL OR pass = 2;
    -- The second pass finds what still differs once the locks are held.
    CALL @schema@.herdless_lock(tables, CASE WHEN drops THEN 'ACCESS EXCLUSIVE' ELSE 'SHARE ROW EXCLUSIVE' END);
  END LOOP;
  FOREACH statement IN ARRAY coalesce(statements, '{}') LOOP
    EXECUTE statement;
  END LOOP;
  IF scope IS NULL THEN
    FOR statement IN SELECT format('DROP FUNCTION %s', id) FROM @schema@.herdless_handlers() WHERE listed IS NULL LOOP
      EXECUTE statement;
    END LOOP;
  END IF;
END
$body$;
