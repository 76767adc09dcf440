"""What the sections share: data, peers, measuring, and the page that shows the results."""
