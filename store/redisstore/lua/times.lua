-- In ms: how long a session's waiters outlive its last request, and the longest that a first
-- waiter goes without asking. They are driver.WaiterLife and driver.Heartbeat.
return 3000, 900
