
      -- One object for each table. A null among its tags stands for more than can be listed.
      SELECT coalesce(json_agg(change), '[]') FROM (
        SELECT g.*, ARRAY(
          SELECT DISTINCT CASE WHEN octet_length(tag) <= @longest_tag@ AND place <= 10 * @most_tags@ THEN tag END
          FROM (SELECT tag, row_number() OVER () AS place FROM news, unnest(coalesce(tags, '{NULL}')) tag
                WHERE news.templates IS NOT DISTINCT FROM g.templates LIMIT 10 * @most_tags@ + 1) listed
          LIMIT @most_tags@ + 1) AS tags
        FROM (SELECT templates, count(*) AS rows, extract(epoch FROM clock_timestamp() - min(written)) AS age_seconds
              FROM news GROUP BY templates) g
      ) change
