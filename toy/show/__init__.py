"""Tables, figures, notebook views and the HTML report."""
