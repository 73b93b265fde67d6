"""What keeps the operator in control: approvals, ceilings and the ledger."""
