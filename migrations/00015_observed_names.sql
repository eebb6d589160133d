-- The names in the bodies of the functions that a query calls, so that a stamp need not read those bodies.
ALTER TYPE mqtd_internal.observation ADD ATTRIBUTE names text[];
