-- A database in memory: loading, indexes, joins, sorts and deletion. The caller defines `scale`.
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, item TEXT, note TEXT, price INTEGER);
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT 6000 * (SELECT n FROM scale))
INSERT INTO orders
SELECT n, n * 7919 % 5003, printf('item-%x', n * 2654435761 % 65521), printf('%.*c', n * 31 % 200, 'x'), n * 37 % 1000
FROM numbers;
CREATE INDEX by_item ON orders(item);
CREATE TABLE customers AS
SELECT customer, count(*) AS orders, group_concat(item) AS items FROM orders GROUP BY customer;
SELECT item, sum(price), max(length(items)) FROM orders JOIN customers USING (customer)
GROUP BY item ORDER BY 2 DESC, 1 LIMIT 100;
UPDATE orders SET note = upper(replace(note, 'xxx', 'y')) || item WHERE id % 3 = 0;
DELETE FROM orders WHERE price % 5 = 0;
SELECT count(DISTINCT note), sum(length(json_object('item', item, 'note', note))) FROM orders;
VACUUM;
PRAGMA integrity_check;
