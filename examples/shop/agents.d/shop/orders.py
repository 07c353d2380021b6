"""The agent's tools. A real shop would ask its order system here, and this one stores nothing."""

PARCELS = {
    ("c-17", 1041): "It is out for delivery, and should arrive today.",
    ("c-17", 1042): "It is being packed.",
}


def track_parcel(customer: str, order: int) -> str:
    """Say where the parcel of one of the customer's orders is."""
    return PARCELS.get((customer, order), f"There is no order {order}.")


def cancel_order(customer: str, order: int) -> str:
    """Cancel one of the customer's orders."""
    if (customer, order) not in PARCELS:
        raise ValueError(f"the customer has no order {order}")
    return f"Order {order} is cancelled."
