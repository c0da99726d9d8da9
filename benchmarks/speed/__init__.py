"""Speed, size and scaling of the whole product. `report` is the command."""
