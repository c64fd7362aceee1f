# TSVT without token selection.
extends: tsvt
p: 1
