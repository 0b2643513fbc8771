"""Problems that are solved as other, equivalent ones."""
