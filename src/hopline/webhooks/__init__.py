"""Sends events to other systems, in the Standard Webhooks format.

An event takes three steps:

1. `links.store.outbox` writes it to the outbox, in the transaction of the change. Clicks need no
   outbox, because the click store lists them in the order of their arrival.
2. `queueing` and `clicks` follow the two for each webhook, and fill its queue with *deliveries*. A
   full queue takes no more, and the rest wait where they are.
3. `sending` takes a lease on a webhook, posts its deliveries, and records how each attempt ended.
   Finished deliveries stay as the log.
"""
