"""What a method is written against: the server's and the clients' views, and the ledger between them."""
