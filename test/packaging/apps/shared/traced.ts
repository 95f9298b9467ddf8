import { instrumentLocks } from 'nestjs-locked/opentelemetry';
import './main.js';

instrumentLocks();
