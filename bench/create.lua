-- Arguments: an API key, and a word that makes this run's targets differ from all others.
local headers, word
sent = 0

function init(args)
  headers = {
    ["Host"] = "localhost",
    ["Authorization"] = "Bearer " .. args[1],
    ["Content-Type"] = "application/json",
  }
  word = args[2]
end

function request()
  sent = sent + 1
  local url = "https://www.example.com/spring/sale/guide/" .. word .. "/" .. sent .. "?utm_source=sms"
  return wrk.format("POST", "/api/v1/links", headers, '{"url": "' .. url .. '"}')
end
