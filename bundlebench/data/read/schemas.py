"""The tables that a folder may hold, and the headers that shops and their software give to the columns."""

from bundlebench.data.read.headers import Schema

ROLES = ("user", "bundle", "item")
SPLITS = ("train", "valid", "test")
USER = ("customer number", "customer no", "customer", "member number", "member")
ITEM = ("sku", "stock code", "item code", "product code", "variant sku", "product", "article")
ITEM_NAME = ("item name", "product name", "product title", "item description")
ORDER = ("order", "invoice", "transaction", "ticket", "receipt")
TIME = ("created at", "order date", "invoice date", "transaction date", "datetime", "date+time", "date")
USUAL = {
    "user": USER,
    "item": (*ITEM, *ITEM_NAME),
    "order": [f"{word} {suffix}" for word in ORDER for suffix in ("id", "number", "no")],
    "timestamp": TIME,
    "quantity": ("qty",),
    "status": ("order status", "financial status", "transaction type", "event type"),
    "cancelled": ("cancelled at", "canceled at", "canceled"),
    "title": (*ITEM_NAME, "description"),
    "category": ("product category",),
}

SHOPIFY_ORDERS = Schema(
    ("order", "item"),
    ("user", "timestamp", "split", "title", "quantity", "status", "cancelled", "ships"),
    {
        **USUAL,
        "order": ("name",),
        "item": ("lineitem sku", "lineitem name"),
        "title": ("lineitem name",),
        "quantity": ("lineitem quantity",),
        "ships": ("lineitem requires shipping",),
    },
    may_be_empty=("item",),
)
OPTIONS = ("option1", "option2", "option3")
SHOPIFY_PRODUCTS = Schema(
    ("item",),
    ("title", "description", "category", "status", "handle", *OPTIONS),
    {
        "item": ("variant sku", "sku"),
        "category": ("type", "product category"),
        "handle": ("url handle",),
        **{option: (f"{option} value",) for option in OPTIONS},
    },
    may_be_empty=("item",),
)

TABLES = {
    "bundle_item": Schema(("bundle", "item"), ("split",), USUAL),
    "user_bundle": Schema(("user", "bundle"), ("split", "timestamp"), USUAL),
    "user_item": Schema(("user", "item"), ("timestamp",), USUAL),
    "orders": Schema(
        ("order", "item"),
        ("user", "timestamp", "split", "title", "category", "quantity", "status", "cancelled"),
        USUAL,
        exports={"Lineitem sku": SHOPIFY_ORDERS, "Lineitem name": SHOPIFY_ORDERS},
        advice=(
            "--column order=user+timestamp joins columns. Each line must hold one item of one order: "
            "a file with one basket a line, or a column for each product, is not read."
        ),
    ),
    "items": Schema(
        ("item",),
        ("title", "description", "category", "status"),
        {**USUAL, "title": (*ITEM_NAME, "name")},
        exports={"Variant SKU": SHOPIFY_PRODUCTS, "URL handle": SHOPIFY_PRODUCTS},
    ),
}
FILE_NAMES = {"orders": r"orders_export.*", "items": r"products(_export.*)?"}
"""Other names of a table's file. An export may come in several."""
