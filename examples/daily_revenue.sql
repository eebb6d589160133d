SELECT sold_at::date AS day, sum(amount) AS revenue
FROM sales
GROUP BY 1;
