"""`CrowdLoss`, less what belongs to a framework: the votes that it holds, and the tables that describe annotators."""
