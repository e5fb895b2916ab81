-- Returns the value of a fence counter whose last number is the argument. That is a version byte,
-- the number in 8 bytes, and 54 bytes where baton's first version keeps its guard's state. That version shares
-- the counter, and needs it whole.
return struct.pack('>BI8', 1, ...) .. string.rep('\0', 54)
