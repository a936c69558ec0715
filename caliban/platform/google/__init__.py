"""Google Cloud: GKE, Vertex AI and CAIP. Its libraries load only when Google is first called."""
