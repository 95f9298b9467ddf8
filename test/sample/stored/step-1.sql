-- A database as the first migration leaves it, with some use. Never edit this: add a file for each new step.
CREATE TABLE sample_migrations (step integer PRIMARY KEY);
CREATE TABLE sample_users (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, open_id text NOT NULL);
CREATE INDEX sample_users_open_id ON sample_users (open_id);
CREATE TABLE sample_grabs (
  share_id text PRIMARY KEY, packet_id text NOT NULL, user_id text NOT NULL, amount integer NOT NULL
);
CREATE INDEX sample_grabs_packet_id ON sample_grabs (packet_id);
CREATE TABLE sample_products (id text PRIMARY KEY, sale integer NOT NULL, segments integer NOT NULL);
CREATE TABLE sample_stock (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  product_id text NOT NULL, sale integer NOT NULL, segment integer NOT NULL,
  remaining integer NOT NULL, fence bigint NOT NULL DEFAULT 0,
  UNIQUE (product_id, sale, segment)
);
CREATE TABLE sample_orders (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, stock_id bigint NOT NULL REFERENCES sample_stock
);
CREATE INDEX sample_orders_stock_id ON sample_orders (stock_id);

INSERT INTO sample_migrations VALUES (1);
INSERT INTO sample_users (open_id) VALUES ('regular');
INSERT INTO sample_grabs VALUES ('gift:0', 'gift', 'first', 2);
INSERT INTO sample_products VALUES ('kettle', 2, 1);
INSERT INTO sample_stock (product_id, sale, segment, remaining, fence)
  VALUES ('kettle', 1, 0, 0, 0), ('kettle', 2, 0, 4, 1700000000000000);
INSERT INTO sample_orders (stock_id) VALUES (1), (2);
