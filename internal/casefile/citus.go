package casefile

// DistributeRetail spreads the retail workload over a Citus cluster by its buyers. It follows that workload's Setup.
const DistributeRetail = `
	DROP PROCEDURE churn;
	ALTER TABLE sales DROP CONSTRAINT sales_pkey, ADD PRIMARY KEY (id, buyer);
	SELECT create_reference_table('stores'), create_reference_table('products'), create_distributed_table('buyers', 'id');
	SELECT create_distributed_table('sales', 'buyer', colocate_with => 'buyers');
	SELECT truncate_local_data_after_distributing_table(name) FROM unnest('{stores, products, buyers, sales}'::regclass[]) AS name;
	VACUUM ANALYZE;
`
