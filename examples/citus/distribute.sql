-- Spreads the shop's sales over the workers by their store. Every node gets the stores and the products.

-- With its foreign keys in place, Citus would take sales over as a local table, and could then not distribute its identity column.
ALTER TABLE sales DROP CONSTRAINT sales_store_id_fkey, DROP CONSTRAINT sales_product_id_fkey, DROP CONSTRAINT sales_pkey, ADD PRIMARY KEY (store_id, id);
SELECT create_reference_table('stores');
SELECT create_reference_table('products');
SELECT create_distributed_table('sales', 'store_id', shard_count => 8);
SELECT truncate_local_data_after_distributing_table(name) FROM unnest('{stores, products, sales}'::regclass[]) AS name;
ALTER TABLE sales ADD FOREIGN KEY (store_id) REFERENCES stores ON DELETE CASCADE;
ALTER TABLE sales ADD FOREIGN KEY (product_id) REFERENCES products;
