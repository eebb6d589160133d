-- A small shop, for the tables in config.yaml to summarise.

CREATE TABLE stores (
  id integer PRIMARY KEY,
  name text NOT NULL,
  region text NOT NULL
);

CREATE TABLE products (
  id integer PRIMARY KEY,
  name text NOT NULL,
  price numeric(10, 2) NOT NULL
);

CREATE TABLE sales (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  store_id integer NOT NULL REFERENCES stores,
  product_id integer NOT NULL REFERENCES products,
  quantity integer NOT NULL,
  amount numeric(12, 2) NOT NULL,
  sold_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON sales (store_id);
CREATE INDEX ON sales (product_id);
CREATE INDEX ON sales (sold_at);

INSERT INTO stores VALUES (1, 'Oslo', 'north'), (2, 'Tromsø', 'north'), (3, 'Lisbon', 'south'), (4, 'Palermo', 'south');
INSERT INTO products VALUES (1, 'Coffee', 3.50), (2, 'Tea', 2.80), (3, 'Bun', 2.20), (4, 'Soup', 6.90), (5, 'Juice', 4.10);

-- One sale every five minutes for the last five weeks.
INSERT INTO sales (store_id, product_id, quantity, amount, sold_at)
SELECT 1 + n % 4, products.id, 1 + n % 3, (1 + n % 3) * price, now() - n * interval '5 minutes'
FROM generate_series(1, 10000) AS n
JOIN products ON products.id = 1 + n % 5;
