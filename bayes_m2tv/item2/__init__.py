"""IteM² (He and Lawrence, ICML 2011): label propagation between rows and features, across views and tasks."""
