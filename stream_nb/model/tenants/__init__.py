"""The model's level for tenants. A model without tenants runs none of this.

Every label teaches the shared counts, and also its tenant's own (`own_counts`). Calibration learns
for each tenant how far to trust either (`calibration/sharing`). The `roster` lists the tenants, and
says whose labels contradict the rest so much that the shared counts take them only faintly.
"""
