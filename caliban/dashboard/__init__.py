"""The web dashboard, and the report that is exported from it.

`page` is what runs in the browser. It draws what `views` computes, and knows no rule of ranking,
filtering or averaging. It gets those answers from `routes`, or finds them built in by `report`.
"""
