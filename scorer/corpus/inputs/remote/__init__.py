"""Lists and reads files at URLs: over HTTP, on the Hub, and on fsspec's file systems, such as S3."""
