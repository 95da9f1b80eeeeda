-- Arguments: a file of codes of seven characters each, a file of visitors, how codes are drawn,
-- a seed, and what follows the code.
local WIDTH = 7
local codes, count, draw
local visitors = {}
sent = 0

local draws = {
  ["log-uniform"] = function() return math.floor((count + 1) ^ math.random()) - 1 end,
  ["uniform"] = function() return math.random(count) - 1 end,
  ["in-turn"] = function() return sent % count end,
}

function init(args)
  codes = io.open(args[1]):read("*a")
  count = #codes / WIDTH
  for line in io.lines(args[2]) do
    visitors[#visitors + 1] = args[5] .. " HTTP/1.1\r\n" .. line:gsub("\t", "\r\n") .. "\r\n\r\n"
  end
  draw = draws[args[3]]
  math.randomseed(tonumber(args[4]))
end

function request()
  sent = sent + 1
  local start = draw() * WIDTH
  return "GET /" .. codes:sub(start + 1, start + WIDTH) .. visitors[sent % #visitors + 1]
end
