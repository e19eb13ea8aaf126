"""What a user would write where no library does a whole job. Optional libraries are imported on use."""
