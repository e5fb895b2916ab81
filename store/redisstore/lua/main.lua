-- The script for baton's own layout. Keys and arguments are as in batch.lua.
--
-- Fast paths serve the commonest steps in a few commands: those on a lock that nobody else
-- wants, and then those on one that is busy. Each leaves alone what is not plainly its case,
-- and fills in the outcomes of the rest. script_test.go compares them with queue.lua.
local fastPath, outcomes, complete = ARGV[2], nil, false
if fastPath == 'release' then
  outcomes, complete = require('release_unawaited')
  if not complete then
    outcomes, complete = require('release_busy', outcomes or {})
  end
elseif fastPath == 'pass' then
  outcomes, complete = require('release_busy', {}, require('pass_last'))
elseif fastPath == 'renew' then
  outcomes, complete = require('renew_lone')
elseif fastPath ~= '' then
  outcomes, complete = require('acquire_free')
  if not complete then
    outcomes, complete = require('acquire_busy', outcomes or {})
  end
end
return complete and outcomes or require('batch')(require('queue'), outcomes or {})
