-- The table of orders.sql, for MySQL and MariaDB. Set @rows, and send the file as one query.
CREATE TABLE orders (
  id          bigint PRIMARY KEY,
  customer_id integer NOT NULL,
  order_uuid  char(36) NOT NULL,
  status      varchar(16) NOT NULL,
  description varchar(255) NOT NULL,
  amount      decimal(12,2) NOT NULL,
  weight      double NOT NULL,
  is_gift     boolean NOT NULL,
  order_date  date NOT NULL,
  updated_at  timestamp(6) NOT NULL,
  attrs       json NOT NULL,
  note        varchar(255),
  INDEX (updated_at)
);
CREATE PROCEDURE load_orders() BEGIN
  DECLARE done bigint DEFAULT 0;
  -- Both servers end a recursion after 1,000 steps.
  WHILE done < @rows DO
    INSERT INTO orders
    WITH RECURSIVE batch (g) AS (
      SELECT done + 1 UNION ALL SELECT g + 1 FROM batch WHERE g < least(done + 1000, @rows)
    )
    SELECT g,
           g * 7919 % 100000,
           insert(insert(insert(insert(left(sha2(concat('u', g), 256), 32), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-'),
           elt(1 + g % 5, 'new', 'paid', 'shipped', 'delivered', 'returned'),
           concat('Order ', g, ' ', left(sha2(concat('a', g), 256), 32),
                  CASE g % 10
                    WHEN 0 THEN ' said "leave at the door", C:\\dock '
                    WHEN 1 THEN ' café Zürich 東京 🚚 express parcel '
                    WHEN 2 THEN ' it''s two lines\nand a\ttab here '
                    ELSE        ' standard delivery to front desk '
                  END, left(sha2(concat('b', g), 256), 22)),
           (g * 104729 % 10000000) / 100,
           (g * 15485863 % 1000003) / 997e0,
           g % 7 = 0,
           date '2023-01-01' + INTERVAL g % 730 DAY,
           timestamp '2024-01-01 00:00:00' + INTERVAL g * 1000123 MICROSECOND,
           json_object('channel', elt(1 + g % 3, 'web', 'app', 'store'),
                       'items', 1 + g % 9,
                       'tags', json_array(concat('t', g % 17), concat('t', g % 31))),
           CASE WHEN g % 4 = 0 THEN concat('note ', left(sha2(concat('n', g), 256), 12)) END
    FROM batch;
    SET done = done + 1000;
  END WHILE;
END;
CALL load_orders();
ANALYZE TABLE orders;
