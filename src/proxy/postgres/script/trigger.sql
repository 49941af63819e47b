
DECLARE
  tags text[];
BEGIN
  -- This block only reads. If it wrote, each statement would take a subtransaction id.
  BEGIN
    -- The limit leaves room for a null, and for the one tag too many that widens the purge.
    IF TG_OP = 'INSERT' THEN
      tags := ARRAY(@inserted@ LIMIT @most_tags@ + 2);
    ELSIF TG_OP = 'UPDATE' THEN
      tags := ARRAY(@updated@ LIMIT @most_tags@ + 2);
    ELSIF TG_OP = 'DELETE' THEN
      tags := ARRAY(@deleted@ LIMIT @most_tags@ + 2);
    END IF;
  EXCEPTION WHEN OTHERS THEN
    -- A migration that renames a column must not make the application's writes fail.
    RAISE WARNING USING MESSAGE = 'herdless: ' || SQLERRM || ', so this write purges whole families of tags';
  END;
  tags := array_remove(tags, NULL);
  IF tags = '{}' OR to_regclass(@outbox_name@) IS NULL THEN RETURN NULL; END IF;
  -- chr(1) stands for a tag whose foreign key led to no row.
  INSERT INTO @schema@.outbox (templates, tags)
    VALUES (@templates@, CASE WHEN cardinality(tags) <= @most_tags@ AND chr(1) <> ALL (tags) THEN tags END);@notify@
  RETURN NULL;
END
