-- The script for baton's own layout. Keys and arguments are as in batch.lua.
--
-- Most calls take or release a lock that nobody else wants, and a fast path serves those in a
-- few commands. It returns the reply if it has served every claim, and else the outcomes so far.
local fastPath, outcomes = ARGV[2], nil
if fastPath == '-1' then
  outcomes = require('release_unawaited')
elseif fastPath ~= '0' then
  outcomes = require('acquire_free')
end
if type(outcomes) == 'number' then
  return outcomes
end
return require('batch')(require('queue'), outcomes or {})
